from opweave.execution.program import compile_program

__all__ = ["compile_program"]
