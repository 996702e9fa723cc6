import pytest

from tests.harness.engines import Engine


@pytest.fixture
def start_engine(stack):
    async def start(*args, **options):
        engine = await Engine(*args, **options).start()
        stack.push_async_callback(engine.kill)
        return engine

    return start


@pytest.fixture
def start_fleet(start_gateway):
    """The first request goes to the first worker, and moves to the others in order."""

    async def start(*workers, **settings):
        return await start_gateway(*workers, **({"routing": "round_robin", "health_interval": 2} | settings))

    return start
