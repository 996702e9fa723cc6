"""What the gateway knows about its workers, and how far it trusts each."""
