"""A stand-in inference engine. It shares no code with the gateway, so that bugs cannot cancel out."""

from app.simulator.config import SimulatorConfig
from app.simulator.faults import Fault, FaultKind
from app.simulator.server import RunningSimulator, simulate

__all__ = ["Fault", "FaultKind", "RunningSimulator", "SimulatorConfig", "simulate"]
