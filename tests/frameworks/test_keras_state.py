"""What a backup of a Keras fit holds besides the weights."""

# ruff: noqa: F401, F811 (the fixtures are imported)

import time
from pathlib import Path

import numpy as np
import pytest
from keras_fits import Crash, bound, kit, weights_of


def test_a_callback_gets_its_state_back_and_keeps_its_new_settings(kit):
    class Own(kit.keras.callbacks.Callback):
        def __init__(self, patience):
            super().__init__()
            self.patience = patience
            self.seen = {"epochs": [], "total": kit.tf.Variable(0)}

        def on_epoch_end(self, epoch, logs=None):
            self.seen["epochs"].append(epoch)
            self.seen["total"].assign_add(epoch)
            if not hasattr(self, "late"):
                self.late = kit.tf.Variable(0)
            self.late.assign_add(1)
            self.first_seen_at = getattr(self, "first_seen_at", time.time())

    kit.crash(kit.Backup(job="job"), Own(patience=1), at=(3, 0))
    own, relaunched_at = Own(patience=9), time.time()
    total = own.seen["total"]
    kit.fit(kit.Backup(job="job"), own)
    assert (own.patience, own.seen["epochs"], int(total), int(own.late)) == (9, [0, 1, 2, 3], 6, 4)
    assert own.first_seen_at >= relaunched_at


def test_kerass_own_checkpoint_and_log_go_on(kit):
    def callbacks():
        own = kit.keras.callbacks
        best = own.ModelCheckpoint(
            "{epoch}.weights.h5", "score", save_best_only=True, save_weights_only=True, mode="min"
        )
        return kit.scores(1, 3, 2, 0), best, own.CSVLogger("log.csv")

    kit.crash(kit.Backup(job="job"), *callbacks(), at=(2, 0))
    kit.fit(kit.Backup(job="job"), *callbacks())
    assert sorted(path.name[0] for path in Path().glob("*.h5")) == ["1", "4"]
    log = Path("log.csv").read_text()
    kit.fit(*callbacks())
    assert log == Path("log.csv").read_text()


def test_a_longer_plan_goes_on_from_before_the_moving_average_was_taken(kit):
    def fit(epochs, *callbacks):
        model = kit.model(optimizer=kit.keras.optimizers.SGD(0.1, use_ema=True))
        return weights_of(kit.fit(*callbacks, model=model, epochs=epochs))

    for epochs in (1, 1, 2):
        assert fit(epochs, kit.Backup(job="job", delete_checkpoint=False)) == fit(epochs)


@pytest.mark.parametrize("at", [(0, 2), (1, 0)])
def test_a_model_that_its_first_step_builds_resumes(kit, at):
    def model():
        kit.keras.utils.set_random_seed(1)
        made = kit.keras.Sequential([kit.keras.layers.Dense(1)])
        made.compile("adam", "mse", run_eagerly=True, jit_compile=False)
        return made

    kit.crash(kit.Backup(job="job", save_freq=2), model=model(), at=at, epochs=2)
    resumed = kit.fit(kit.Backup(job="job"), model=model(), epochs=2)
    assert weights_of(resumed) == weights_of(kit.fit(model=model(), epochs=2))


@pytest.mark.parametrize("bound", ["keras"], indirect=True)
def test_what_a_layer_stores_by_itself_comes_back(kit):
    class Counting(kit.keras.layers.Dense):
        calls = 0

        def save_own_variables(self, store):
            store["calls"] = np.array(self.calls)

        def load_own_variables(self, store):
            self.calls = int(store["calls"][()])

    def model():
        kit.keras.utils.set_random_seed(1)
        made = kit.keras.Sequential([kit.keras.Input([3]), Counting(1, dtype="bfloat16")])
        made.compile("sgd", "mse", run_eagerly=True, jit_compile=False)
        return made

    first = model()
    first.layers[0].calls = 7
    kit.crash(kit.Backup(job="job"), model=first, at=(1, 0))
    resumed = kit.fit(kit.Backup(job="job"), model=model(), epochs=1)
    assert (resumed.layers[0].calls, weights_of(resumed)) == (7, weights_of(first))


@pytest.mark.parametrize("replay_data", [True, False])
def test_data_that_runs_on_across_epochs_is_read_up_to_where_it_stood(kit, replay_data):
    def fit(*callbacks):
        model, seen = kit.model(), []
        step = model.train_step
        model.train_step = lambda data: seen.append(int(data[1][0])) or step(data)
        batches = ((np.ones((1, 3)), np.full(1, number)) for number in range(99))
        backup = kit.Backup(job="job", replay_data=replay_data)
        options = {"steps_per_epoch": 3, "epochs": 3, "shuffle": False, "verbose": 0}
        model.fit(batches, callbacks=[backup, *callbacks], **options)
        return seen

    def fail():
        raise Crash

    with pytest.raises(Crash):
        fit(kit.before((2, 0), fail))
    assert fit()[0] in ([6] if replay_data else [0, 1])
