"""KERAS MODEL WEIGHTS: trains one more epoch from each file with stock Keras, and no epochd."""

import importlib
import json
import sys

import numpy as np

sys.modules["epochd"] = None
keras = importlib.import_module(sys.argv[1])
inputs = np.linspace(-1, 1, 24, dtype="float32").reshape(-1, 3)

whole, filled = (keras.models.load_model(sys.argv[2]) for _ in range(2))
for variable in (*filled.weights, *filled.optimizer.variables):
    variable.assign(variable * 0)
filled.load_weights(sys.argv[3])
for model in (whole, filled):
    model.run_eagerly = True
    model.fit(inputs, inputs[:, :1], batch_size=2, shuffle=False, verbose=0)
    print(
        json.dumps([each.numpy().tolist() for each in (*model.weights, *model.optimizer.variables)])
    )
