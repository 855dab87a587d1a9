"""The presets, and a recipe for each kind of experiment but "custom". Nothing imports it."""
