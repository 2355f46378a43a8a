"""The hedge map, and hedging by template."""
