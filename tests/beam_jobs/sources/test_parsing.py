"""Cells as classes."""

from shardline.beam_jobs.sources import parsing


def test_only_zeros_that_are_surely_decimals_are_dropped():
    same = ["1,000", "1.000", "-12,000", "007", "1.10", "1,000,000"]
    assert list(map(parsing.label_text, same)) == same
    written = [1.0, "2,0", "3.00", "0.000", "1234.000", "4.0000", -0.0]
    assert list(map(parsing.label_text, written)) == ["1", "2", "3", "0", "1234", "4", "0"]
