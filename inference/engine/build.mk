# The engine's tests make their models with the generator.
$(call unit_tests,engine): $(call archives,random-model)
