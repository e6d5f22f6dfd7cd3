"""Steps and samples in the shapes of loop that people write."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from tracediff.model.run import StepFlag


def counted(run):
    return int(run.steps.count.sum()), int(run.steps.rows.sum())


def loader(rows=100, batch=8, **options):
    return DataLoader(TensorDataset(torch.rand(rows, 4)), batch_size=batch, **options)


def learner():
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4))
    return model, torch.optim.SGD(model.parameters(), lr=0.01)


def train(model, optimizer, batches):
    for (rows,) in batches:
        optimizer.zero_grad()
        model(rows).square().mean().backward()
        optimizer.step()


def test_epochs_with_a_short_last_batch(record):
    model, optimizer = learner()
    run = record(lambda: [train(model, optimizer, loader()) for _ in range(3)])
    assert counted(run) == (39, 300)
    assert (run.steps.flags & StepFlag.EPOCH_START).nonzero()[0].tolist() == [0, 13, 26]


def test_ten_steps_give_timings_and_operators(record):
    model, optimizer = learner()
    run = record(lambda: train(model, optimizer, loader(80)))
    untimed = int(((run.steps.flags & StepFlag.UNTIMED) != 0).sum())
    assert counted(run) == (10, 80)
    assert untimed == run.operator_steps == 3
    products = {(op.shapes, op.dtypes): op.count for op in run.operators if op.name == "aten::linear"}
    assert products == {("[[8,4],[8,4],[8]]", "float,float,float"): 3, ("[[8,8],[4,8],[4]]", "float,float,float"): 3}


def test_no_loader(record):
    model, optimizer = learner()
    assert counted(record(lambda: train(model, optimizer, [(torch.rand(5, 4),)] * 20))) == (20, 100)


def test_no_module_and_no_optimizer(record):
    weight = torch.rand(4, 4, requires_grad=True)

    def job():
        for _ in range(20):
            (torch.rand(5, 4) @ weight).sum().backward()
            weight.data -= weight.grad

    assert counted(record(job)) == (20, 0)


def test_functional_gradients(record):
    model, _ = learner()

    def job():
        for (rows,) in loader(96):
            torch.autograd.grad(model(rows).sum(), list(model.parameters()))

    assert counted(record(job)) == (12, 96)


@pytest.mark.parametrize("batches", [lambda: loader(96), lambda: [(torch.rand(8, 4),)] * 12])
def test_inference_through_several_modules(record, batches):
    encoder, decoder, activation = nn.Linear(4, 2), nn.Linear(2, 4), nn.ReLU()

    @torch.no_grad()
    def job():
        for (rows,) in batches():
            activation(decoder(activation(encoder(rows))))

    assert counted(record(job)) == (12, 96)


def test_calling_forward_directly(record):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

        def forward(self, rows):
            return self.second(self.first(rows))

    net = Net()
    assert counted(record(lambda: [net.forward(torch.rand(3, 4)) for _ in range(15)])) == (15, 45)


def test_twin_encoders_are_one_step(record):
    model, optimizer = learner()

    def job():
        for (rows,) in loader(96):
            (model(rows) - model(rows + 1)).square().mean().backward()
            optimizer.step()

    assert counted(record(job)) == (12, 96)


def test_two_optimizers_for_each_batch_are_one_step(record):
    (generator, first), (critic, second) = learner(), learner()

    def job():
        for (rows,) in loader(96):
            (critic(rows) - critic(generator(rows).detach())).mean().backward()
            second.step()
            critic(generator(rows)).mean().backward()
            first.step()

    run = record(job)
    assert counted(run) == (12, 96)
    assert sum(op.count for op in run.operators if op.name == "MeanBackward0") == 2 * run.operator_steps == 6


def test_a_second_model_that_trains_on_some_batches_adds_no_steps(record):
    (generator, first), (critic, second) = learner(), learner()

    def job():
        for index, (rows,) in enumerate(loader(400)):
            critic(rows).mean().backward()
            second.step()
            if index % 5 == 0:
                critic(generator(rows)).mean().backward()
                first.step()

    assert counted(record(job)) == (50, 400)


def test_accumulation_counts_batches(record):
    model, optimizer = learner()

    def job():
        for index, (rows,) in enumerate(loader(128)):
            model(rows).mean().backward()
            if index % 4 == 3:
                optimizer.step()

    run = record(job)
    assert counted(run) == (16, 128)
    assert run.counters["updates"] == 4


def test_validation_adds_no_steps(record):
    model, optimizer = learner()

    def job():
        for _ in range(3):
            train(model.train(), optimizer, loader(80))
            with torch.no_grad():
                for (rows,) in loader(64, 16):
                    model.eval()(rows)

    run = record(job)
    assert counted(run) == (30, 240)
    assert run.counters["evaluations"] == 12
    assert stretches(run) == [(4, 1)] * 3
    assert "tokens" not in run.counters
    assert run.settings["torch.grad_enabled"] is True
    assert run.settings["dataloader.batch_size"] == 8


def test_time_major_batches_are_counted_by_the_loader(record):
    model = nn.GRU(4, 4)

    def job():
        for (rows,) in loader(96):
            model(rows.expand(30, -1, -1))[0].sum().backward()

    assert counted(record(job)) == (12, 96)


def test_a_recurrent_cell_is_one_step_for_each_batch(record):
    cell = nn.GRUCell(4, 4)

    def job():
        for (rows,) in loader(96):
            state = None
            for _ in range(5):
                state = cell(rows, state)
            state.sum().backward()

    assert counted(record(job)) == (12, 96)


def test_the_operator_window_holds_whole_batches(record):
    cell = nn.GRUCell(4, 4)
    run = record(torch.no_grad()(lambda: [cell(rows) for (rows,) in loader(96) for _ in range(7)]))
    assert counted(run) == (12, 96)
    assert sum(op.count for op in run.operators if op.name == "aten::gru_cell") == 7 * run.operator_steps == 21


def test_many_steps_on_one_fetched_batch(record):
    model, optimizer = learner()
    run = record(lambda: train(model, optimizer, [next(iter(loader()))] * 10))
    assert (counted(run), run.operator_steps) == ((10, 80), 3)


def test_a_dataset_that_batches_by_itself(record):
    class Stream(IterableDataset):
        def __iter__(self):
            return iter([(torch.rand(6, 4),)] * 11)

    model, optimizer = learner()
    assert counted(record(lambda: train(model, optimizer, DataLoader(Stream(), batch_size=None)))) == (11, 66)


def test_a_module_inside_the_dataset_is_no_step(record):
    transform = nn.Dropout()
    model, optimizer = learner()
    batches = DataLoader(torch.rand(96, 4), batch_size=8, collate_fn=lambda rows: (transform(torch.stack(rows)),))
    assert counted(record(lambda: train(model, optimizer, batches))) == (12, 96)


def test_a_loader_with_no_model(record):
    run = record(lambda: list(loader(96)))
    assert (counted(run), run.settings["dataloader.num_workers"]) == ((12, 96), 0)


def test_marks_replace_detection(record):
    import tracediff

    model, optimizer = learner()

    def job():
        for _ in range(9):
            tracediff.step(rows=24)
            train(model, optimizer, loader(24))

    assert counted(record(job)) == (9, 216)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript(record):
    model, optimizer = learner()
    run = record(lambda: train(torch.jit.script(model), optimizer, loader(96)))
    assert counted(run) == (12, 96)
    assert run.settings["model.torchscript"] is True


@pytest.mark.parametrize("persistent", [False, True])
def test_worker_starts_are_counted(record, persistent):
    model, optimizer = learner()
    batches = loader(32, num_workers=2, persistent_workers=persistent, multiprocessing_context="fork")
    run = record(lambda: [train(model, optimizer, batches) for _ in range(3)])
    assert counted(run) == (12, 96)
    assert (run.workers.starts, run.workers.launches) == ((2, 1) if persistent else (6, 3))
    assert run.settings["dataloader.persistent_workers"] is persistent


def test_modes_are_read_while_the_loop_runs(record):
    model, _ = learner()

    def job():
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
            for (rows,) in loader():
                model(rows)

    settings = record(job).settings
    assert (settings["torch.grad_enabled"], settings["torch.autocast"]) == (False, "bfloat16")
    assert settings["version.torch"] == torch.__version__


def test_only_allowed_variables_are_recorded(record, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")
    monkeypatch.setenv("OMP_SECRET", "hunter2")
    model, optimizer = learner()
    settings = record(lambda: train(model, optimizer, loader())).settings
    assert settings["env.OMP_WAIT_POLICY"] == "PASSIVE"
    assert "hunter2" not in repr(settings)


class Tagger(nn.Module):
    """`turn` is for a model that takes its ids the other way round from its sequence layer."""

    def __init__(self, layer, turn=False):
        super().__init__()
        self.embed, self.layer, self.turn = nn.Embedding(9, 4), layer, turn

    def forward(self, ids):
        output = self.layer(self.embed(ids.T if self.turn else ids))
        return output[0] if isinstance(output, tuple) else output


@pytest.mark.parametrize("turn", [False, True])
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.TransformerEncoderLayer])
def test_the_batch_is_the_dimension_that_the_sequence_layer_takes_for_it(record, kind, batch_first, turn):
    model = Tagger(kind(4, 2, batch_first=batch_first), turn)
    ids = torch.ones((3, 7) if batch_first != turn else (7, 3), dtype=torch.long)
    run = record(lambda: [model(ids).sum().backward() for _ in range(5)], operators=False)
    assert (counted(run), run.counters["tokens"]) == ((5, 15), 105)


def test_time_first_through_modules_that_are_called_one_by_one(record):
    embed, rnn, ids = nn.Embedding(9, 4), nn.GRU(4, 4), torch.ones(7, 3, dtype=torch.long)
    assert counted(record(lambda: [rnn(embed(ids)) for _ in range(5)], operators=False)) == (5, 15)


def test_tokens_are_counted_in_every_batch_of_a_loader_and_not_in_validation(record):
    model = nn.Embedding(9, 4)
    rows = [torch.ones(length, dtype=torch.long) for length in range(1, 13)]
    batches = DataLoader(rows, batch_size=3, collate_fn=lambda own: nn.utils.rnn.pad_sequence(own, batch_first=True))

    def job():
        for ids in batches:
            model(ids).sum().backward()
        with torch.no_grad():
            for ids in batches:
                model(ids)

    assert record(job, operators=False).counters["tokens"] == 3 * (3 + 6 + 9 + 12)


def stretches(run):
    return list(zip(run.passes.count.tolist(), run.passes.evaluating.tolist(), strict=True))


@pytest.mark.parametrize(("mode", "rows"), [(torch.no_grad, 8), (torch.enable_grad, 1)])
def test_rollouts_are_passes_between_the_steps(record, mode, rows):
    model, optimizer = learner()

    def job():
        for _ in range(4):
            with mode():
                for _ in range(20):
                    model(torch.rand(rows, 4))
            train(model, optimizer, [(torch.rand(8, 4),)] * 3)

    run = record(job, operators=False)
    assert (counted(run), stretches(run)) == ((12, 96), [(20, 0)] * 4)


def test_an_episode_that_is_trained_on_as_a_whole_is_one_step(record):
    model, _ = learner()
    run = record(lambda: [sum(model(torch.rand(1, 4)).sum() for _ in range(50)).backward() for _ in range(4)])
    assert (counted(run)[0], stretches(run)) == (4, [])


def test_a_teacher_s_pass_over_the_batch_is_part_of_its_step(record):
    model, _ = learner()

    def job():
        for (rows,) in loader(96):
            with torch.no_grad():
                wanted = model(rows)
            (model(rows + 1) - wanted).sum().backward()

    run = record(job, operators=False)
    assert (counted(run), stretches(run)) == ((12, 96), [])


def test_another_model_that_follows_training_has_all_its_passes(record):
    (model, optimizer), (average, _) = learner(), learner()

    def job():
        train(model, optimizer, [(torch.rand(8, 4),)] * 10)
        with torch.no_grad():
            for _ in range(6):
                average(torch.rand(2, 4))

    assert stretches(record(job, operators=False)) == [(6, 0)]


def test_two_backward_passes_after_long_inference_make_no_training_run(record):
    model, _ = learner()

    def job():
        with torch.no_grad():
            for (rows,) in loader(800):
                model(rows)
        for _ in range(2):
            model(torch.rand(8, 4)).sum().backward()

    assert counted(record(job, operators=False)) == (102, 816)


def test_a_loop_that_calls_no_module_after_one_call_ahead_of_it(record):
    """As when a temperature or an input is fitted to what a model gave once."""
    model, scale = nn.Linear(4, 4), torch.ones(4, requires_grad=True)
    optimizer = torch.optim.SGD([scale], lr=0.01)

    def job():
        logits = model(torch.rand(8, 4)).detach()
        for _ in range(30):
            (logits * scale).square().mean().backward()
            optimizer.step()

    assert counted(record(job))[0] == 30


def test_many_backward_passes_with_no_update_between_are_one_step(record):
    model, optimizer = learner()

    def job():
        for _ in range(10):
            for output in model(torch.rand(8, 4)).flatten():
                output.backward(retain_graph=True)
            optimizer.step()

    run = record(job)
    assert counted(run) == (10, 80)
    assert run.counters["graph_nodes"] >= 3 * run.counters["span_steps"] > 0
