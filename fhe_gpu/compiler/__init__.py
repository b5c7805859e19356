"""From a graph of tensor operations to a schedule of operations on ciphertexts.

graph -> fusion -> layout -> lowering -> circuit -> bootstraps -> schedule -> keys. Nothing here
holds a key or a ciphertext. docs/architecture.md describes each pass.
"""
