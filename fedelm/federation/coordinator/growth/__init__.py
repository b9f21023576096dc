"""Growing a layer: the inputs' distributions, the neurons to propose, and the stages that admit them."""
