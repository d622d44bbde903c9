"""Ordinary PyTorch programs, as text. The text that the page shows is the text that the recorder runs."""

from explorer.presets.basics import COSINE, LINEAR, MATMUL, SIGMOID
from explorer.presets.faults import FAULTS
from explorer.presets.loss_terms import TWO_TERMS
from explorer.presets.preset import Preset
from explorer.presets.training import FULL_BATCH, TRANSFORMER

PRESETS: dict[str, Preset] = {
    preset.key: preset for preset in (LINEAR, SIGMOID, COSINE, MATMUL, FULL_BATCH, FAULTS, TWO_TERMS, TRANSFORMER)
}
