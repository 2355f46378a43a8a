"""A trained model put to use: behind `ask` and the chat endpoint, or exported."""
