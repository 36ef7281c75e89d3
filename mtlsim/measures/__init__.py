"""Measures: the quantities that a study can record. MEASURES lists the built-in ones."""

# Lazy, so that importing only `subgrid`, as publishing does, loads no mathematics.
lazy from mtlsim.measures.measure import Arrays, Dimension, Measure, Scope, Variable
lazy from mtlsim.measures.plugin import Plugin
lazy from mtlsim.measures.registry import MEASURES
lazy from mtlsim.measures.trial import Trial

__all__ = ["MEASURES", "Arrays", "Dimension", "Measure", "Plugin", "Scope", "Trial", "Variable"]
