"""Run real handlers in virtual time."""

from runner.testing.simulation import SimulatedRun, simulate

__all__ = ["SimulatedRun", "simulate"]
