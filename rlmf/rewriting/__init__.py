"""Put confidence into words, by template or with a language model whose work is checked."""
