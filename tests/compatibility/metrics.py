"""Prometheus's metrics, with their types and labels."""

from compatibility.python_api import load


def keeps(old, new):
    return False  # A new label changes every series.


def present():
    facts = {}
    for family in load("ullage.prometheus").Collector().describe():
        family.add_metric(["any"] * 9, 0)
        (sample,) = family.samples
        facts[sample.name] = f"a {family.type} by {', '.join(sorted(sample.labels))}"
    return facts
