"""Training loops as people write them under Accelerate. This file does not import epochd.

Each takes `loop`, which stands for `range`, and `tick`, which is called before each backward pass.
It gives all that a resume could get wrong.
"""

import copy
import io
import itertools
import random

import numpy as np
import torch
from accelerate import Accelerator, PartialState
from accelerate.local_sgd import LocalSGD
from accelerate.state import AcceleratorState, GradientState
from torch.utils.data import DataLoader, Dataset, IterableDataset, WeightedRandomSampler
from tqdm import tqdm


class Noisy(Dataset):
    def __init__(self, length=28):
        self.rows = torch.randn(length, 4, generator=torch.Generator().manual_seed(length))

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index] + random.random() / 10


class Stream(IterableDataset):
    def __iter__(self):
        return (torch.randn(4) for _ in range(28))


class Meter:
    def __init__(self):
        self.sum = self.count = 0

    def add(self, value):
        self.sum, self.count = self.sum + value, self.count + 1


class Registered:
    def __init__(self):
        self.average = torch.zeros(())

    def state_dict(self):
        return {"average": self.average}

    def load_state_dict(self, state):
        self.average = state["average"]


class LocalMomentum(torch.optim.Optimizer):
    """Keeps plain tensors for this rank's shard of each weight."""

    def __init__(self, weights, rate):
        super().__init__(weights, {"lr": rate})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for weight in group["params"]:
                state = self.state[weight]
                state["momentum"] = state.get("momentum", 0) * 0.9 + weight.grad.to_local()
                weight.to_local().sub_(state["momentum"], alpha=group["lr"])


def begin(seed=0, **options):
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
    # Ranks on CPUs, also under DeepSpeed, which Accelerate takes only without `cpu`.
    PartialState(cpu=True)
    accelerator = Accelerator(cpu="deepspeed_plugin" not in options, **options)
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)
    return accelerator


def make_model(width=6):
    return torch.nn.Sequential(
        torch.nn.Linear(4, width),
        torch.nn.BatchNorm1d(width),
        torch.nn.Dropout(0.2),
        torch.nn.Linear(width, 4),
    )


def prepare(accelerator, data=None, *, width=6, rate=0.01, batch_size=4, **options):
    model, data = make_model(width), data or Noisy()
    if width == 4:
        model[3].weight = model[0].weight
    optimizer = torch.optim.AdamW(model.parameters(), rate)
    loader = DataLoader(data, batch_size, shuffle=isinstance(data, Noisy), **options)
    return accelerator.prepare(model, optimizer, loader)


def loss_of(model, batch):
    return (model(batch) - batch).float().pow(2).mean()


def listed(state):
    return {
        name: (each.full_tensor() if hasattr(each, "full_tensor") else each).tolist()
        for name, each in state.items()
    }


def names_in(directory):
    return sorted(path.relative_to(directory) for path in directory.rglob("*"))


def outcome(model, *others):
    return listed(model.state_dict()), *others, torch.rand(1).item(), random.random()


def usual(loop, tick, accelerator=None, epochs=3, optimizer_class=torch.optim.AdamW, **options):
    """With accumulation, a schedule, evaluation, a progress bar, and counters of its own."""
    accelerator = accelerator or begin(gradient_accumulation_steps=2, mixed_precision="bf16")
    model = make_model()
    optimizer = optimizer_class(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    loader, held_out = DataLoader(Noisy(56), 4, shuffle=True, **options), DataLoader(Noisy(16), 4)
    model, optimizer, schedule, loader, held_out = accelerator.prepare(
        model, optimizer, schedule, loader, held_out
    )
    torch.manual_seed(accelerator.process_index)
    accelerator.register_for_checkpointing(registered := Registered())
    completed, log = 0, []
    for epoch in loop(accelerator, epochs):
        model.train()
        total = torch.rand(())
        for index, batch in enumerate(tqdm(loader, disable=True), 1):
            with accelerator.accumulate(model):
                loss = loss_of(model, batch)
                tick()
                accelerator.backward(loss)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            total += loss.detach()
            registered.average = (registered.average + loss.detach()) / 2
            completed += accelerator.sync_gradients
            log.append((epoch, index, completed))
        model.eval()
        with torch.no_grad():
            losses = [accelerator.gather_for_metrics(model(batch)) for batch in held_out]
        log.append((total.item(), torch.cat(losses).sum().item()))
    return outcome(model, log, epoch, registered.average.item(), schedule.get_last_lr())


def by_hand(loop, tick):
    """It accumulates by the index, with a batch left over, and prepares as little as it can."""
    accelerator = begin()
    model, scale = make_model(300), torch.nn.Parameter(torch.ones(()))
    optimizer = torch.optim.SGD([*model.parameters(), scale], 0.01, momentum=0.9)
    model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(Noisy(), 4, True))
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    average, generator = copy.deepcopy(model), np.random.default_rng(0)
    best, state = float("inf"), {"model": model, "batches": 0}

    def train_one_epoch():
        meter = Meter()
        for index, batch in enumerate(loader):
            loss = loss_of(model, batch * generator.random()) * scale
            tick()
            accelerator.backward(loss)
            meter.add(loss.item())
            state["batches"] += 1
            if index % 3 == 2:
                optimizer.step()
                optimizer.zero_grad()
                for old, new in zip(average.parameters(), model.parameters(), strict=True):
                    old.data.lerp_(new.data, 0.1)
        return meter.sum / meter.count

    for epoch in loop(accelerator, 3):
        schedule.step()
        model[3].weight.data.mul_(0.9)
        model[0].bias.requires_grad_(epoch != 1)
        if (mean := train_one_epoch() + epoch) < best:
            best, best_weights = mean, copy.deepcopy(model.state_dict())
    kept = listed(average.state_dict()), listed(best_weights)
    return outcome(model, *kept, best, mean, scale.item(), state["batches"])


class TwoModels:
    """As a class, over two loaders at once. The second optimizer steps half as often."""

    def __init__(self):
        self.accelerator = begin()
        self.first, self.second = prepare(self.accelerator), prepare(self.accelerator, Noisy(24))
        self.step, self.seen = 0, set()

    def fit(self, loop, tick):
        (one, fast, rows), (other, slow, more_rows) = self.first, self.second
        for _ in loop(self.accelerator, 3):
            for index, (batch, more) in tqdm(enumerate(zip(rows, more_rows, strict=False))):
                tick()
                self.accelerator.backward(loss_of(one, batch) + loss_of(other, one(more)))
                self.step += 1
                self.seen.add((self.step, index))
                for optimizer in (fast,) if self.step % 2 else (fast, slow):
                    optimizer.step()
                    optimizer.zero_grad()
        return outcome(one, listed(other.state_dict()), self.seen)


def two_models(loop, tick):
    return TwoModels().fit(loop, tick)


def train_on(batch, accelerator, model, optimizer, tick):
    tick()
    accelerator.backward(loss_of(model, batch))
    optimizer.step()
    optimizer.zero_grad()


def plain(loop, tick, accelerator=None, epochs=3, **options):
    accelerator = accelerator or begin()
    model, optimizer, loader = prepare(accelerator, **options)
    for _ in loop(accelerator, epochs):
        for batch in loader:
            train_on(batch, accelerator, model, optimizer, tick)
    return outcome(model)


def streamed(loop, tick):
    return plain(loop, tick, data=Stream())


def with_workers(loop, tick):
    return plain(loop, tick, num_workers=1, persistent_workers=True)


def sliced(loop, tick):
    """A relaunch could not go into the middle of these passes."""
    accelerator = begin()
    model, optimizer, loader = prepare(accelerator)
    for _ in loop(accelerator, 3):
        for batch in itertools.islice(loader, 3):
            train_on(batch, accelerator, model, optimizer, tick)
        for batch in loader:
            train_on(batch, accelerator, model, optimizer, tick)
    return outcome(model)


def new_iterators(loop, tick):
    accelerator = begin()
    model, optimizer, loader = prepare(accelerator)
    for _ in loop(accelerator, 3):
        batches = iter(loader)
        for _ in range(6):
            train_on(next(batches), accelerator, model, optimizer, tick)
    return outcome(model)


def with_phases(loop, tick):
    """The second epoch brings another loader, schedule and group, and a loss scaler is on."""
    accelerator = begin()
    accelerator.scaler = torch.amp.GradScaler("cpu", 2.0**126, growth_interval=2)
    model = make_model()
    given = torch.optim.AdamW(model[3].parameters(), 0.01)
    model, optimizer, loader, later = accelerator.prepare(
        model, given, DataLoader(Noisy(), 4, True), DataLoader(Noisy(24), 4, True)
    )
    schedule, scales = torch.optim.lr_scheduler.ConstantLR(optimizer), []
    for epoch in loop(accelerator, 3):
        if epoch == 1:
            optimizer.add_param_group({"params": [*model[0].parameters()]})
            loader, schedule = later, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
        for batch in loader:
            model.zero_grad()
            train_on(batch * 9, accelerator, model, optimizer, tick)
            schedule.step()
            scales.append(accelerator.scaler.get_scale())
    assert scales[1] < scales[0], "steps are skipped"
    return outcome(model, scales)


def over_steps(loop, tick):
    accelerator = begin(gradient_accumulation_steps=2)
    model, optimizer, loader = prepare(accelerator)
    batches, passes = iter(loader), 0
    for _ in loop(accelerator, 20):
        try:
            batch = next(batches)
        except StopIteration:
            batches, passes = iter(loader), passes + 1
            batch = next(batches)
        with accelerator.accumulate(model):
            train_on(batch, accelerator, model, optimizer, tick)
    return outcome(model, passes)


def without_loader(loop, tick):
    """No loader's state brings the random states back."""
    accelerator = begin()
    model = make_model()
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 0.01))
    for _ in loop(accelerator, 4):
        train_on(torch.randn(4, 4), accelerator, model, optimizer, tick)
    return outcome(model)


def cycle(loader):
    while True:
        yield from loader


def over_steps_in_two_stages(loop, tick):
    accelerator = begin()
    model, optimizer, loader = prepare(accelerator)
    # As if the program had kept the one that it gave to `prepare`.
    batches, optimizer = cycle(loader), optimizer.optimizer
    for length in (9, 11):
        for _ in loop(accelerator, length):
            train_on(next(batches), accelerator, model, optimizer, tick)
    return outcome(model)


def until(loop, tick, is_time_up=lambda: False, *, checks_first=False):
    """Leaves both loops through a flag, and evaluates and schedules on the way out."""
    accelerator = begin()
    model, optimizer, loader = prepare(accelerator)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    must_stop, log = False, []
    for _ in loop(accelerator, 3):
        for index, batch in enumerate(loader):
            if checks_first and (must_stop := is_time_up()):
                break
            train_on(batch, accelerator, model, optimizer, tick)
            log.append(index)
            if not checks_first and is_time_up():
                must_stop = True
            if must_stop:
                break
        log.append(torch.rand(1).item())
        schedule.step()
        if must_stop:
            break
    return outcome(model, log)


def holding_groups(loop, tick):
    accelerator = begin()
    model, optimizer, loader = prepare(accelerator)
    early, count = optimizer.param_groups[0], 0
    for epoch in loop(accelerator, 2):
        if not epoch:
            late = optimizer.param_groups[0]
        for batch in loader:
            count += 1
            early["lr"], late["weight_decay"] = 0.1 / count, 1 / count
            train_on(batch, accelerator, model, optimizer, tick)
    return outcome(model)


def collecting(loop, tick):
    """Large tensors and arrays, in containers of all kinds."""
    accelerator = begin()
    model, optimizer, loader = prepare(accelerator, width=300)
    average, results, sums = {}, {}, []
    table, large_table, by_row = np.zeros(50_000), np.zeros(500_000), dict.fromkeys(range(5000), 0)
    many = [0.5] * 200_000
    for epoch in loop(accelerator, 2):
        for batch in loader:
            train_on(batch, accelerator, model, optimizer, tick)
            many[1] += 1
            for name, each in model.named_parameters():
                average[name] = average.get(name, each.data) * 0.9 + each.data * 0.1
            table[1], by_row[1] = table[1] + 1, by_row[1] + 1
            large_table[1] += 1
        results[epoch] = {"score": epoch, "outputs": torch.randn(2000)}
        if not epoch:
            made_within = [torch.randn(2000), model[0].weight]
        sums.append([each.sum().item() for each in made_within])
    outputs = [each["outputs"].tolist() for each in results.values()]
    return outcome(
        model, listed(average), outputs, sums, table[1], large_table[1], by_row[1], many[1]
    )


def counting_elsewhere(loop, tick):
    """In a class, a closure, a progress bar, a layer, and through a second name for a list."""

    class Counts:
        seen = 0

    def make_counter(count=0):
        def counter():
            nonlocal count
            count += 1
            return count

        return counter

    accelerator = begin()
    model, optimizer, loader = prepare(accelerator)
    counter, bar, lengths = make_counter(), tqdm(total=14, file=io.StringIO()), []
    for _ in loop(accelerator, 2):
        lists = [[], []]
        second = lists[1]
        for batch in loader:
            train_on(batch, accelerator, model, optimizer, tick)
            Counts.seen += 1
            second.append(counter())
            bar.update()
        model[2].p += 0.1
        lengths.append(len(lists[1]))
    return outcome(model, Counts.seen, counter(), bar.n, lengths, model[2].p)


def beginning_with(loop, tick, begin_epoch):
    accelerator = begin()
    model, optimizer, loader = prepare(accelerator)
    results = []
    for _ in loop(accelerator, 2):
        found = begin_epoch(model, loader)
        for batch in loader:
            train_on(batch, accelerator, model, optimizer, tick)
        results.append(found)
    return outcome(model, results)


def up_to(loop, tick, limit):
    accelerator = begin()
    model, optimizer, loader = prepare(accelerator)
    count, log = 0, []
    for _ in loop(accelerator, 9):
        for batch in loader:
            train_on(batch, accelerator, model, optimizer, tick)
            count += 1
            if count == limit:
                break
        log.append(count)
        if count == limit:
            break
    return outcome(model, log)


def patient(loop, tick):
    """Stops early by a flag, and goes back to its best weights on the way out."""
    accelerator = begin()
    model, optimizer, loader = prepare(accelerator)
    for epoch in loop(accelerator, 9):
        for batch in loader:
            train_on(batch, accelerator, model, optimizer, tick)
        if epoch == 0:
            best = copy.deepcopy(model.state_dict())
        if has_no_patience := epoch == 1:
            model.load_state_dict(best)
        if has_no_patience:
            break
    return outcome(model, epoch)


def cut_short(loop, tick, limit=None):
    """Leaves a pass in which there are no backups."""
    accelerator = begin()
    model, optimizer, loader = prepare(accelerator)
    for epoch in loop(accelerator, 3):
        for index, batch in enumerate(itertools.islice(loader, 5)):
            train_on(batch, accelerator, model, optimizer, tick)
            if (epoch, index) == limit:
                return None
    return outcome(model)


class Endless:
    """Shuffles by its own count of passes."""

    def __init__(self, loader):
        self.loader, self.passes, self.batches = loader, 0, iter(loader)

    def __iter__(self):
        return self

    def __next__(self):
        if (batch := next(self.batches, None)) is None:
            self.passes += 1
            self.batches = iter(self.loader)
            batch = next(self.batches)
        return batch * (self.passes + 1)


def a_few_times(loader):
    for _ in range(9):
        yield from loader


def through(loop, tick, wrap):
    accelerator = begin()
    model, optimizer, loader = prepare(accelerator)
    batches = wrap(loader)
    for _ in loop(accelerator, 12):
        train_on(next(batches), accelerator, model, optimizer, tick)
    return outcome(model)


def reading_registered(loop, tick, size=1):
    accelerator = begin()
    model, optimizer, loader = prepare(accelerator)
    accelerator.register_for_checkpointing(registered := Registered())
    registered.average = torch.zeros(size)
    for _ in loop(accelerator, 2):
        # In a form that no backup holds, so that the resume must work it out again.
        scales = itertools.repeat(1 + registered.average.mean().item())
        for batch in loader:
            train_on(batch * next(scales), accelerator, model, optimizer, tick)
            registered.average += 0.1
    return outcome(model)


def apart(loop, tick, accelerator):
    """With LocalSGD, and a weight that DDP knows nothing of."""
    model, scale = make_model(), torch.nn.Parameter(torch.ones(()))
    optimizer = torch.optim.AdamW([*model.parameters(), scale], 0.01)
    model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(Noisy(56), 4, True))
    for _ in loop(accelerator, 3):
        with LocalSGD(accelerator, model, 3) as local:
            for batch in loader:
                train_on(batch * scale, accelerator, model, optimizer, tick)
                local.step()
    return outcome(model, scale.item())


class Annealed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.register_buffer("total", torch.zeros(()), persistent=False)

    def forward(self, batch):
        self.calls += 1
        self.total += 0.1
        return batch * self.calls + self.total


class Shifted(Noisy):
    def __init__(self):
        super().__init__()
        self.shift = 0.0

    def __getitem__(self, index):
        return super().__getitem__(index) + self.shift


def with_a_curriculum(loop, tick):
    """It changes a dataset, a sampler, the accumulation, and a module that was not prepared."""
    accelerator = begin()
    model, scale = make_model(), torch.ones((), requires_grad=True)
    sampler = WeightedRandomSampler(torch.ones(28), 28)
    model, optimizer, loader = accelerator.prepare(
        model,
        torch.optim.AdamW(model.parameters(), 0.01),
        DataLoader(Shifted(), 4, sampler=sampler),
    )
    annealed, counter, slow = Annealed(), itertools.count(1), torch.optim.Adam([scale])
    for place, epoch in enumerate(loop(accelerator, 3), 1):
        for batch in loader:
            with accelerator.accumulate(model):
                train_on(annealed(batch) * scale * place, accelerator, model, optimizer, tick)
            if next(counter) % 3 == 0:
                slow.step()
                slow.zero_grad()
        loader.dataset.shift += 1
        if epoch == 0:
            sampler.weights, accelerator.gradient_accumulation_steps = torch.arange(1.0, 29), 2
            schedule = torch.optim.swa_utils.SWALR(optimizer.optimizer, 0.001)
        schedule.step()
    return outcome(model, scale.item())


def at_random(loader):
    """Nothing in its variables outlasts an item."""
    while True:
        start = random.randrange(24)
        yield loader.dataset.rows[start : start + 4]


def asking_at_the_top(loop, tick, is_time_up=lambda: False):
    accelerator = begin()
    model, optimizer, loader = prepare(accelerator)
    for _ in loop(accelerator, 3):
        if is_time_up():
            break
        for batch in loader:
            train_on(batch, accelerator, model, optimizer, tick)
            if is_time_up():
                break
    return outcome(model)


def ensemble(loop, tick):
    """Each member stops early, on the same data."""
    accelerator, members = begin(), []
    for _ in range(2):
        accelerator.free_memory()
        model, optimizer, loader = prepare(accelerator)
        for index, _ in enumerate(loop(accelerator, 9)):
            for batch in loader:
                train_on(batch, accelerator, model, optimizer, tick)
            if index == 1:
                break
        members.append(listed(model.state_dict()))
    return members
