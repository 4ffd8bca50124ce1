/*
 * Heat spreads round a ring, of which each MPI rank has a piece. Kill it and run it again.
 *
 *     mpicc mpi_ring.c -o mpi_ring $(pkg-config --cflags --libs epochd)
 *     mpirun -n 3 ./mpi_ring 1000 ring.bin
 *
 * SIGUSR1 has all ranks save at one step, and exit with EX_TEMPFAIL.
 */
#include <epochd.h>
#include <inttypes.h>
#include <mpi.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sysexits.h>

enum {
    CELLS = 256,
    SAVE_EVERY_STEPS = 20
};

static epochd_job *job;
/* This rank's piece, between copies of its neighbours' nearest cells. */
static double cells[1 + CELLS + 1];
static const uint64_t shape[] = {CELLS};
static const epochd_tensor piece = {"cells", EPOCHD_F64, 1, shape, cells + 1};

static void require(bool holds, const char *reason)
{
    if (holds)
        return;
    fprintf(stderr, "mpi_ring: %s\n", reason);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static void check(epochd_status status)
{
    for (const char *warning; job && (warning = epochd_next_warning(job));)
        fprintf(stderr, "mpi_ring: %s\n", warning);
    require(status == EPOCHD_OK, epochd_last_error());
}

static void restore(int rank, int size)
{
    epochd_checkpoint *saved;
    check(epochd_restore(job, NULL, &saved));
    if (saved) {
        require(epochd_checkpoint_world_size(saved) == size, "the number of ranks has changed");
        check(epochd_checkpoint_read_into(saved, NULL, 0, &piece, 1));
    } else {
        cells[1] = rank + 1;
    }
    epochd_checkpoint_close(saved);
}

static void advance(int rank, int size)
{
    int left = (rank + size - 1) % size;
    int right = (rank + 1) % size;
    MPI_Sendrecv(&cells[1], 1, MPI_DOUBLE, left, 0, &cells[CELLS + 1], 1, MPI_DOUBLE, right, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(&cells[CELLS], 1, MPI_DOUBLE, right, 0, &cells[0], 1, MPI_DOUBLE, left, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    double previous = cells[0];
    for (int i = 1; i <= CELLS; i++) {
        double own = cells[i];
        cells[i] += (previous - 2 * own + cells[i + 1]) / 4;
        previous = own;
    }
}

static void save_if_due(int64_t step, bool is_last)
{
    int is_due;
    check(epochd_should_save(job, NULL, 0, step, is_last, &is_due));
    epochd_save_options options = EPOCHD_SAVE_OPTIONS_INIT;
    options.step = step;
    if (is_due)
        check(epochd_snapshot(job, 0, NULL, 0, &piece, 1, &options));
}

/* Only the chief's file appears, so only the chief needs the whole ring. */
static void publish(const char *path, int size)
{
    size_t count = (size_t)size * CELLS;
    double *ring = calloc(count, sizeof *ring);
    require(ring, "out of memory");
    MPI_Gather(cells + 1, CELLS, MPI_DOUBLE, ring, CELLS, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    epochd_output *output;
    check(epochd_output_begin(job, path, NULL, &output));
    FILE *file = fopen(epochd_output_path(output), "wb");
    require(file && fwrite(ring, sizeof *ring, count, file) == count && fclose(file) == 0,
            "cannot write the result");
    check(epochd_output_end(output));
    free(ring);
}

int main(int argc, char **argv)
{
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    require(argc == 3 && strtoll(argv[1], NULL, 10) > 0,
            "give a number of steps and a file for the result");
    int64_t steps = strtoll(argv[1], NULL, 10);

    epochd_policy policy = EPOCHD_POLICY_INIT;
    policy.every_steps = SAVE_EVERY_STEPS;
    check(epochd_join("ring", NULL, &job));
    check(epochd_series(job, NULL, &policy));
    check(epochd_stop_on_signal(job, NULL, SIGUSR1));
    restore(rank, size);
    int64_t step = epochd_resume_at(job).step;
    printf("rank %" PRId64 " starts at step %" PRId64 "\n", epochd_rank(job), step);
    fflush(stdout);

    for (; step < steps && !epochd_should_stop(job); step++) {
        advance(rank, size);
        save_if_due(step, step + 1 == steps);
    }
    if (step >= steps) {
        check(epochd_finish(job));
        publish(argv[2], size);
    }
    require(epochd_close(job) == EPOCHD_OK, epochd_last_error());
    MPI_Finalize();
    return step >= steps ? EXIT_SUCCESS : EX_TEMPFAIL;
}
