"""How did it end? One record per request, settled once."""
