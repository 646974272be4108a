"""The estimate against the measured peak on the CPU, for layers of each family's real size."""

import pytest
from harness.host import MIB
from harness.memory import estimated_on_the_cpu, peak_on_the_cpu
from harness.models import CUT_SHAPES, ENCODERS, cut_model

CONTEXT = 512


@pytest.mark.parametrize("family", CUT_SHAPES)
def test_the_estimate_is_within_five_percent_of_the_peak(family, tmp_path):
    model = cut_model(tmp_path / "m.gguf", family)
    needed = estimated_on_the_cpu(model, CONTEXT)
    peak = peak_on_the_cpu(model, CONTEXT, embeds=family in [*ENCODERS, "qwen3-embedding"])
    model.unlink()

    print(f"{needed / MIB:.1f} MiB for a peak of {peak / MIB:.1f}: {needed / peak - 1:+.1%}")
    assert needed == pytest.approx(peak, rel=0.05)
