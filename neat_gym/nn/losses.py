"""Loss functions and their gradients.

A network's outputs are partitioned into heads, and the loss is the mean over the heads. A head is
encoded as an integer: one of the constants below, which each take one output, or a positive n for
softmax cross-entropy over n outputs.
"""

import numpy as np

from neat_gym.activations.registry import NAMES
from neat_gym.nn.genomes import Genomes
from neat_gym.nn.jit import helper
from neat_gym.nn.lanes import Lanes, Rows

SQUARED_ERROR = 0
LOGIT = -1
"""Binary cross-entropy of an output that is a logit."""
PROBABILITY = -2
"""Binary cross-entropy of an output that is a probability."""

_MIN_PROBABILITY = 1e-7
_SIGMOID_ACTIVATIONS = ("sigmoid", "steep_sigmoid", "neat_sigmoid")


def select_loss_heads(loss: str, genomes: Genomes) -> np.ndarray:
    """Return the heads that implement the setting `loss` on the outputs of `genomes`.

    For cross-entropy, sigmoid outputs are probabilities, and all other outputs are logits.
    """
    if loss != "cross_entropy":
        return np.full(genomes.n_outputs, SQUARED_ERROR)
    if NAMES[genomes.genes[0]["activation"]] in _SIGMOID_ACTIVATIONS:
        return np.full(genomes.n_outputs, PROBABILITY)
    return np.array([LOGIT if genomes.n_outputs == 1 else genomes.n_outputs])


@helper
def count_head_outputs(heads: np.ndarray) -> int:
    """Return the total number of outputs of `heads`."""
    output_count = 0
    for head in heads:
        output_count += max(1, head)
    return output_count


@helper
def compute_loss(
    heads: np.ndarray,
    outputs: Rows,
    targets: Rows,
    sample_weight: Lanes,
    output_gradients: Rows,
    needs_loss: bool,
) -> Lanes:
    """Return the loss, and add its gradient to `output_gradients`, both times `sample_weight`.

    Unless `needs_loss` is true, the slow logarithms are skipped and the return value is invalid.
    """
    start = 0
    loss = 0.0
    head_weight = sample_weight / len(heads)
    for head in heads:
        output = outputs[start]
        target = targets[start]
        if head == SQUARED_ERROR:
            loss = loss + (output - target) * (output - target)
            output_gradients[start] += 2 * head_weight * (output - target)
        elif head < 0:
            probability = output if head == PROBABILITY else 0.5 + 0.5 * np.tanh(0.5 * output)
            probability = np.clip(probability, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
            logit_derivative = 1 / (probability * (1 - probability)) if head == PROBABILITY else 1.0
            output_gradients[start] += head_weight * logit_derivative * (probability - target)
            if needs_loss and head == PROBABILITY:
                loss = loss - target * np.log(probability) - (1 - target) * np.log(1 - probability)
            elif needs_loss:
                softplus = np.maximum(output, 0.0) + np.log(1 + np.exp(-abs(output)))
                loss = loss + softplus - target * output
        else:
            max_logit = output
            for index in range(start, start + head):
                max_logit = np.maximum(max_logit, outputs[index])
            exp_sum = 0.0
            for index in range(start, start + head):
                exp_sum = exp_sum + np.exp(outputs[index] - max_logit)
            for index in range(start, start + head):
                softmax = np.exp(outputs[index] - max_logit) / exp_sum
                output_gradients[index] += head_weight * (softmax - targets[index])
                loss = loss + targets[index] * (max_logit - outputs[index])
            if needs_loss:
                loss = loss + np.log(exp_sum)
        start += max(1, head)
    return head_weight * loss
