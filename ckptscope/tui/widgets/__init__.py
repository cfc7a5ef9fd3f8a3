"""The parts that several views are made of."""
