import pytest
import torch
import typer
from sklearn.metrics import adjusted_rand_score

from benchmarks.paper import per_node, scoring, table, training
from benchmarks.paper.models import build
from benchmarks.paper.splits import ADJ
from pyg_merge import equality_loss


def test_mean_ari_matches_scikit_learn():
    torch.manual_seed(0)
    labels, y = torch.randint(4, (2, 9, 20))
    labels[0], labels[1] = y[0] + 7, 0
    labels[2] = y[2] = 3
    labels[3] = y[3] = torch.arange(20)
    want = sum(map(adjusted_rand_score, y.numpy(), labels.numpy())) / len(y)
    assert scoring.mean_ari(labels, y) == pytest.approx(want)


def test_label_rules_differ_where_equality_is_not_transitive():
    chain = torch.tensor([[1, 0.9, 0.1], [0.9, 1, 0.9], [0.1, 0.9, 1]])
    eq = torch.block_diag(chain, torch.ones(2, 2))[None]
    assert scoring.components(eq, 0.5).tolist() == [[0, 0, 0, 1, 1]]
    assert scoring.identical_rows(eq, 0.5).tolist() == [[0, 1, 2, 3, 3]]


def test_the_middle_of_the_best_thresholds_wins():
    assert scoring.best_threshold(lambda t: min(t, 0.3), (0.1, 0.2, 0.3, 0.4, 0.5)) == 0.4


def test_interrupted_training_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_STEPS", 2)
    x, y = torch.randn(40, 64, 32), torch.randint(2, (40, 64))

    def fit(name, stop=1.0):
        torch.manual_seed(0)
        model, seen = build("M"), []

        def loss(batch, progress):
            if progress >= stop:
                raise KeyboardInterrupt
            seen.append(progress)
            return equality_loss(model(x[batch], ADJ).eq, y[batch], ADJ)

        training.train(model, loss, len(x), 4, 1e-2, 0, tmp_path / name)
        return model.state_dict(), seen

    with pytest.raises(KeyboardInterrupt):
        fit("broken.pt", stop=0.75)
    weights, seen = fit("broken.pt")
    assert seen == [0.5, 0.75]
    torch.testing.assert_close(weights, fit("whole.pt")[0])
    torch.manual_seed(0)
    assert all(not torch.equal(weights[k], v) for k, v in build("M").named_parameters())


@pytest.mark.parametrize(
    ("command", "options", "names"),
    [
        (table, {"only": ["MAM"]}, ["MAM", "No learning"]),
        (per_node, {}, ["linear", "A", "AA", "M", "M-binary_loss"]),
    ],
)
def test_quick_mode_reports_and_a_second_run_trains_nothing(
    command, options, names, tmp_path, monkeypatch, capsys
):
    command.main(quick=True, out=tmp_path, **options)
    printed = capsys.readouterr().out
    (written,) = tmp_path.glob("*/table.md")
    lines = written.read_text(encoding="utf-8").splitlines()
    assert lines == printed.splitlines()[: len(lines)]
    assert [line.split("|")[1].strip() for line in lines[2:]][: len(names)] == names
    assert "nan" not in printed

    monkeypatch.setattr(command, "train", lambda *args: pytest.fail("trained again"))
    command.main(quick=True, out=tmp_path, **options)
    assert capsys.readouterr().out == printed


def test_the_rows_are_every_stack_of_up_to_three_layers_with_a_merge(tmp_path):
    stacks = {a + b + c for a in "AM" for b in ("", "A", "M") for c in ("", "A", "M")}
    assert set(table.PUBLISHED) == {stack for stack in stacks if "M" in stack}
    with pytest.raises(typer.BadParameter, match="AA"):
        table.main(only=["AA"], out=tmp_path)
