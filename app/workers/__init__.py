"""What the gateway knows about its workers, and how far it trusts each."""

from app.workers.capabilities import Capabilities
from app.workers.capacity import CapacityPlanner
from app.workers.fleet import Fleet, ModelPool
from app.workers.health import HealthTracker
from app.workers.worker import Worker

__all__ = ["Capabilities", "CapacityPlanner", "Fleet", "HealthTracker", "ModelPool", "Worker"]
