#include "network.h"

#include <math.h>

/* Knuth's MMIX generator. Only the high bits are any good. */
uint64_t random_next(uint64_t *state)
{
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return *state >> 32;
}

void network_init(union network *network)
{
    uint64_t seed = 1;
    for (int i = 0; i < WEIGHTS; i++)
        network->all[i] = (float)(random_next(&seed) % 2001) / 10000 - 0.1F;
}

static void predict(const union network *network, const uint8_t *text, float *hidden,
                    float *probability)
{
    for (int h = 0; h < HIDDEN; h++) {
        float sum = 0;
        for (int place = 0; place < CONTEXT; place++)
            sum += network->embedding[place][text[place] % ALPHABET][h];
        hidden[h] = tanhf(sum);
    }
    float total = 0;
    for (int c = 0; c < ALPHABET; c++) {
        float score = network->bias[c];
        for (int h = 0; h < HIDDEN; h++)
            score += network->output[c][h] * hidden[h];
        total += probability[c] = expf(score);
    }
    for (int c = 0; c < ALPHABET; c++)
        probability[c] /= total;
}

float network_learn(const union network *network, const uint8_t *text, union network *gradient)
{
    float hidden[HIDDEN];
    float probability[ALPHABET];
    predict(network, text, hidden, probability);

    int answer = text[CONTEXT] % ALPHABET;
    float hidden_gradient[HIDDEN] = {0};
    for (int c = 0; c < ALPHABET; c++) {
        float output_gradient = probability[c] - (float)(c == answer);
        gradient->bias[c] += output_gradient;
        for (int h = 0; h < HIDDEN; h++) {
            gradient->output[c][h] += output_gradient * hidden[h];
            hidden_gradient[h] += output_gradient * network->output[c][h];
        }
    }
    for (int place = 0; place < CONTEXT; place++)
        for (int h = 0; h < HIDDEN; h++)
            gradient->embedding[place][text[place] % ALPHABET][h] +=
                hidden_gradient[h] * (1 - hidden[h] * hidden[h]);
    return -logf(probability[answer]);
}
