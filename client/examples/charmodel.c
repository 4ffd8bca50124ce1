/*
 * Data-parallel training of a character model, which resumes exactly where it was killed.
 *
 *   charmodel JOB TEXT OUTPUT [STALL_EPOCH]
 *
 * Start one for each rank, under any launcher. The chief writes the final weights to OUTPUT. With
 * STALL_EPOCH it stops for good halfway through that save, for whoever wants to kill it there.
 */
#include <epochd.h>
#include <err.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "mesh.h"
#include "network.h"

enum {
    EPOCHS = 8,
    STEPS = 100,
    BATCH = 32,
    TEXT_BYTES = 1024 * 1024,
};

static const float learning_rate = 0.2F;
static const float momentum_decay = 0.9F;

struct trainer {
    epochd_job *job;
    struct mesh mesh;
    uint8_t text[TEXT_BYTES];
    size_t text_size;

    union network weights, momentum; /* the same on all ranks: the chief's are kept */
    uint64_t sampler;                /* different on each: it goes in the shard */
};

static void check(const struct trainer *trainer, epochd_status status)
{
    for (const char *warning; trainer->job && (warning = epochd_next_warning(trainer->job));)
        warnx("%s", warning);
    if (status != EPOCHD_OK)
        errx(EXIT_FAILURE, "%s: %s", epochd_status_name(status), epochd_last_error());
}

static FILE *open_file(const char *directory, const char *name, const char *mode)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s%s", directory, *directory ? "/" : "", name);
    FILE *file = fopen(path, mode);
    if (!file)
        err(EXIT_FAILURE, "cannot open %s", path);
    return file;
}

static void write_file(const char *directory, const char *name, const void *data, size_t size)
{
    FILE *file = open_file(directory, name, "wb");
    if (fwrite(data, size, 1, file) != 1 || fclose(file) != 0)
        err(EXIT_FAILURE, "cannot write %s", name);
}

static size_t read_file(const char *directory, const char *name, void *data, size_t size)
{
    FILE *file = open_file(directory, name, "rb");
    size_t count = fread(data, 1, size, file);
    if (ferror(file) || fclose(file) != 0)
        err(EXIT_FAILURE, "cannot read %s", name);
    return count;
}

static void restore(struct trainer *trainer)
{
    epochd_checkpoint *saved;
    check(trainer, epochd_restore(trainer->job, NULL, &saved));
    if (!saved)
        return;
    const char *path = epochd_checkpoint_path(saved);
    const char *shard;
    check(trainer, epochd_checkpoint_shard(saved, EPOCHD_UNSET, &shard));
    read_file(path, "weights", &trainer->weights, sizeof trainer->weights);
    read_file(path, "momentum", &trainer->momentum, sizeof trainer->momentum);
    read_file(shard, "sampler", &trainer->sampler, sizeof trainer->sampler);
    if (epochd_is_chief(trainer->job))
        printf("restored epoch %" PRId64 "\n", epochd_checkpoint_position(saved).epoch);
    epochd_checkpoint_close(saved);
}

static void back_up(struct trainer *trainer, int64_t epoch, float loss, bool stall)
{
    epochd_save_options options = EPOCHD_SAVE_OPTIONS_INIT;
    options.metrics = &(epochd_metric){"loss", loss};
    options.metric_count = 1;
    epochd_backup *backup;
    const char *shard;
    check(trainer, epochd_backup_begin(trainer->job, epoch, &options, &backup));
    check(trainer, epochd_backup_shard(backup, &shard));

    const char *path = epochd_backup_path(backup);
    write_file(path, "weights", &trainer->weights, sizeof trainer->weights);
    if (stall) {
        printf("halfway through saving epoch %" PRId64 "\n", epoch);
        pause();
    }
    write_file(path, "momentum", &trainer->momentum, sizeof trainer->momentum);
    write_file(shard, "sampler", &trainer->sampler, sizeof trainer->sampler);
    check(trainer, epochd_backup_end(backup));
}

static void publish(const struct trainer *trainer, const char *path)
{
    epochd_output *output;
    check(trainer, epochd_output_begin(trainer->job, path, NULL, &output));
    write_file("", epochd_output_path(output), &trainer->weights, sizeof trainer->weights);
    check(trainer, epochd_output_end(output));
}

static float train_step(struct trainer *trainer)
{
    union network gradient = {0};
    float loss = 0;
    for (int i = 0; i < BATCH; i++) {
        size_t start = random_next(&trainer->sampler) % (trainer->text_size - CONTEXT);
        loss += network_learn(&trainer->weights, trainer->text + start, &gradient);
    }
    if (!mesh_sum(&trainer->mesh, gradient.all, WEIGHTS) || !mesh_sum(&trainer->mesh, &loss, 1))
        err(EXIT_FAILURE, "rank %d lost touch with the others", trainer->mesh.rank);

    float examples = (float)(BATCH * trainer->mesh.size);
    for (int i = 0; i < WEIGHTS; i++) {
        trainer->momentum.all[i] =
            momentum_decay * trainer->momentum.all[i] + gradient.all[i] / examples;
        trainer->weights.all[i] -= learning_rate * trainer->momentum.all[i];
    }
    return loss / examples;
}

static void start(struct trainer *trainer, const char *name, const char *output)
{
    check(trainer, epochd_join(name, NULL, &trainer->job));
    int rank = (int)epochd_rank(trainer->job);
    network_init(&trainer->weights);
    trainer->sampler = (uint64_t)rank;

    char address[PATH_MAX];
    snprintf(address, sizeof address, "%s.sock", output);
    if (!mesh_listen(&trainer->mesh, address, rank, (int)epochd_world_size(trainer->job)))
        err(EXIT_FAILURE, "cannot listen on %s", address);
    /* It is collective, so it also holds the other ranks back until the chief listens. */
    restore(trainer);
    if (!mesh_connect(&trainer->mesh, address))
        err(EXIT_FAILURE, "cannot connect through %s", address);
}

int main(int argc, char **argv)
{
    static struct trainer trainer;
    if (argc != 4 && argc != 5)
        errx(EXIT_FAILURE, "usage: charmodel JOB TEXT OUTPUT [STALL_EPOCH]");
    const char *output = argv[3];
    long stall_epoch = argc == 5 ? strtol(argv[4], NULL, 10) : -1;
    setlinebuf(stdout);
    trainer.text_size = read_file("", argv[2], trainer.text, sizeof trainer.text);
    if (trainer.text_size <= CONTEXT)
        errx(EXIT_FAILURE, "%s is too short to learn from", argv[2]);

    start(&trainer, argv[1], output);
    bool chief = epochd_is_chief(trainer.job);
    for (int64_t epoch = epochd_resume_at(trainer.job).epoch; epoch < EPOCHS; epoch++) {
        float loss = 0;
        for (int step = 0; step < STEPS; step++)
            loss += train_step(&trainer) / STEPS;
        if (chief)
            printf("epoch %" PRId64 ": loss %.4f\n", epoch, loss);
        back_up(&trainer, epoch, loss, chief && epoch == stall_epoch);
    }

    check(&trainer, epochd_finish(trainer.job));
    publish(&trainer, output);
    epochd_status status = epochd_close(trainer.job);
    trainer.job = NULL;
    check(&trainer, status);
    return EXIT_SUCCESS;
}
