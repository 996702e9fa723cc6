import asyncio
import inspect


async def until(condition, timeout=10):
    """Wait for a plain or async condition, and return its first truthy value."""
    deadline = asyncio.get_running_loop().time() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert asyncio.get_running_loop().time() < deadline, (
            f"never true: {inspect.getsource(condition).strip()}"
        )
        await asyncio.sleep(0.005)
