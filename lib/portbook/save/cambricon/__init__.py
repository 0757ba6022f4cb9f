"""The bundle for an MLU220 or MLU270, and the SDK that compiles it."""
