"""What every part runs on: the settings in force, the clock, background tasks and cancellation."""
