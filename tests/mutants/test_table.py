from helpers import ROOT
from mutants import table


def test_every_fault_still_fits_its_line():
    mutants = table.read()
    assert len(mutants) >= 30
    for mutant in mutants:
        text = (ROOT / mutant.path).read_text()
        assert mutant.apply_to(text) != text
        assert list(ROOT.glob(f"tests/*/{mutant.likeliest}.c")), mutant.slip
