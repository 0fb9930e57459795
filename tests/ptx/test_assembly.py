"""The runner's kernels assemble. Those of tcgen05, which need an instruction descriptor, have their own tests."""

import pytest

import mmasim
from mmasim import chips, ptx
from tests.support import assemble

pytestmark = pytest.mark.ptxas


def kernels(ops):
    for op in ops:
        for form in map(op.taking_a_from, (op.a_sources if op.a_from is None else ()) or [None]):
            try:
                last_choices = {
                    name: each.choices[-1] for name, each in form.operands.items() if each.kind == "immediate"
                }
                yield ptx.kernel(form, last_choices).text
            except mmasim.NotModelledError:
                continue


def entries(chip):
    return [op for op in mmasim.catalog(chip) if not op.family.startswith("tcgen05")]


def target(chip):
    return "sm_75" if chip.sm < 75 else chip.target  # ptxas still takes the text of sm_70


@pytest.mark.parametrize("chip", chips.CHIPS, ids=lambda chip: chip.target)
def test_a_kernel_of_each_family_and_width(chip, tmp_path):
    sample = {(op.family, op.a_from, op.types[0].bits, op.types[:2][-1].bits): op for op in reversed(entries(chip))}
    atoms = [f"SM80_8x8x4_{c}C64C64{c}_TN" for c in ("C64", "GC64") if chip.sm >= 80]
    ops = [*sample.values(), *(mmasim.instruction(atom, arch=chip) for atom in atoms)]
    assert assemble(list(kernels(ops)), target(chip), tmp_path) == []


@pytest.mark.exhaustive
@pytest.mark.parametrize("chip", chips.CHIPS, ids=lambda chip: chip.target)
def test_every_kernel(chip, tmp_path):
    texts = list(kernels(entries(chip)))
    assert len(texts) >= 60
    for start in range(0, len(texts), 200):
        assert assemble(texts[start : start + 200], target(chip), tmp_path) == []
