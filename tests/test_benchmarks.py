"""The benchmarks check their engines' outputs, so running them small is a test too."""

import gpu_timing


def test_the_gpu_timing_script_in_rehearsal(capsys):
    gpu_timing.main(rehearse=True)
    assert capsys.readouterr().out.count("Geometric mean") == 2 * 3 * 2 + 2
