"""An endpoint, and requests to it with retries."""
