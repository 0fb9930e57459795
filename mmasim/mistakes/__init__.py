"""The known ways to get a multiply wrong, each able to compute its wrong answer."""

from mmasim.mistakes.table import MISTAKES, Mistake, WrongResult, wrong_results

__all__ = ["MISTAKES", "Mistake", "WrongResult", "wrong_results"]
