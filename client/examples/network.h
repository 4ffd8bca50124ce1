/* A small neural network that predicts a character from the few before it. */
#pragma once

#include <stdint.h>

enum {
    ALPHABET = 128,
    CONTEXT = 4,
    HIDDEN = 48,
    WEIGHTS = CONTEXT * ALPHABET * HIDDEN + ALPHABET * HIDDEN + ALPHABET,
};

union network {
    struct {
        float embedding[CONTEXT][ALPHABET][HIDDEN];
        float output[ALPHABET][HIDDEN];
        float bias[ALPHABET];
    };
    float all[WEIGHTS];
};

uint64_t random_next(uint64_t *state);
void network_init(union network *network);
/* Learns text[CONTEXT] from what precedes it: adds to the gradient, and returns the loss. */
float network_learn(const union network *network, const uint8_t *text, union network *gradient);
