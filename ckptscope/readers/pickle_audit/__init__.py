"""What unpickling a model's files would import and call, told from their opcodes. Nothing is unpickled."""
