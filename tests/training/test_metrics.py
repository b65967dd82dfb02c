import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats

from jgraph.training import losses, metrics
from tests.support import normal

LOGITS, MASK = normal(0, 200, 3).round(1), normal(1, 200) > 0
LABELS = LOGITS + normal(2, 200, 3) > 0


def test_roc_auc_is_the_mann_whitney_statistic_with_ties():
    def expected(scores, positive):
        groups = scores[MASK & positive], scores[MASK & ~positive]
        return scipy.stats.mannwhitneyu(*groups).statistic / len(groups[0]) / len(groups[1])

    each = [expected(*pair) for pair in zip(LOGITS.T, LABELS.T, strict=True)]
    assert metrics.mean_over_labels(metrics.roc_auc, LOGITS, LABELS, MASK) == pytest.approx(
        np.mean(each)
    )
    two = np.stack([np.zeros(200, np.float32), LOGITS[:, 0]], 1)
    assert metrics.of_two_classes(metrics.roc_auc, two, LABELS[:, 0] * 1, MASK) == pytest.approx(
        each[0]
    )


def test_the_multilabel_loss_sums_over_labels_and_f1_pools_them():
    chosen, true = LOGITS[MASK] > 0, LABELS[MASK]
    tp, errors = (chosen & true).sum(), (chosen != true).sum()
    assert metrics.micro_f1(LOGITS, LABELS, MASK) == pytest.approx(2 * tp / (2 * tp + errors))
    likelihood = np.where(true, jax.nn.sigmoid(LOGITS[MASK]), jax.nn.sigmoid(-LOGITS[MASK]))
    expected = -np.log(likelihood).sum() / MASK.sum()
    assert losses.sigmoid_cross_entropy(LOGITS, LABELS, MASK) == pytest.approx(expected, 1e-5)


def test_regression_scores():
    outputs, mask = np.array([[3.0], [-4], [100]]), np.array([True, True, False])
    assert metrics.rmse(outputs, 0 * outputs, mask) == pytest.approx(12.5**0.5)
    assert losses.absolute_error(outputs, 0 * outputs, mask) == 3.5


def test_average_precision_with_ties_leaves_out_missing_labels_and_one_sided_tasks():
    labels = np.where(normal(3, 200, 3) > 0.5, -1, LABELS).astype(np.int8)
    labels[:, 2] = np.minimum(labels[:, 2], 0)

    def expected(scores, truth):
        scores, truth = scores[MASK & (truth >= 0)], truth[MASK & (truth >= 0)]
        return np.mean([truth[scores >= score].mean() for score in scores[truth == 1]])

    actual = metrics.mean_over_labels(metrics.average_precision, LOGITS, labels, MASK)
    assert actual == pytest.approx(np.mean([expected(LOGITS[:, i], labels[:, i]) for i in (0, 1)]))


def test_losses_are_means_over_the_labels_that_exist():
    mask, outputs = np.array([True, True]), np.array([[0.0, 9], [0, 0]])
    flags = np.array([[1, -1], [0, 1]], np.int8)
    assert losses.mean_sigmoid_cross_entropy(outputs, flags, mask) == pytest.approx(np.log(2))
    value, slopes = jax.value_and_grad(losses.absolute_error)(
        outputs, np.array([[1, np.nan], [2, 3]]), mask
    )
    assert value == 2
    np.testing.assert_allclose(slopes, np.array([[-1, 0], [-1, -1]]) / 3)


def test_macro_f1_leaves_out_a_class_that_is_neither_there_nor_predicted():
    logits, labels = np.eye(4)[[0, 0, 1, 1, 2, 3]], np.array([0, 1, 1, 1, 0, 3])
    found = metrics.macro_f1_of_classes(logits, labels, np.arange(6) < 5)
    assert found == pytest.approx((2 / 4 + 4 / 5 + 0) / 3)


def test_rankings_of_several_classes_take_each_against_the_rest():
    labels, chances = normal(4, 200, 3).argmax(1), scipy.special.softmax(normal(5, 200, 3), 1)
    groups = [(chances[labels == k, k], chances[labels != k, k]) for k in range(3)]
    each = [scipy.stats.mannwhitneyu(a, b).statistic / len(a) / len(b) for a, b in groups]
    found = metrics.mean_over_classes(metrics.roc_auc, normal(5, 200, 3), labels, labels >= 0)
    assert found == pytest.approx(np.mean(each))


def test_r2_is_the_mean_over_targets_that_vary_without_the_gaps():
    labels = np.array([[1, 0, 7], [2, np.nan, 7], [6, 4, 7], [50, 50, 50]], np.float32)
    outputs = np.array([[1, 1, 0], [3, 9, 0], [4, 4, 0], [0, 0, 0]], np.float32)
    found = metrics.r2(outputs, labels, np.arange(4) < 3)
    assert found == pytest.approx(np.mean([1 - 5 / 14, 1 - 1 / 8]))


def test_balanced_weights_make_a_rare_label_count_as_much_as_its_absence():
    labels = np.arange(200)[:, None] < [10, 100, 150]
    weights = losses.balanced(np.stack([(~labels).sum(0), labels.sum(0)]))
    each = np.logaddexp(0, np.where(labels, -LOGITS, LOGITS))
    expected = np.mean([each[labels[:, k] == v, k].mean() for k in range(3) for v in (0, 1)])
    found = losses.mean_sigmoid_cross_entropy(LOGITS, labels, np.ones(200, bool), weights)
    assert found == pytest.approx(expected, 1e-5)
