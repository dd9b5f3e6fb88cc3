name: none
description: The environment as the node has it.
