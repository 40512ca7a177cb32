"""What is known about how often a model's early answer differs from its answer after all steps."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Certificate(BaseModel):
    """If `certified`: with `confidence`, at most `risk` of such subjects get another answer by exiting early.

    Otherwise `status` says why not: `too_few` untouched subjects (under `needed`); `not_met`, as too many of
    them disagreed; `chose_epoch`, as the only candidates had chosen the weights; or `never_early`, as the
    model always runs every step. A subject disagrees if any of their scans would, at `threshold` or above.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    status: Literal["certified", "too_few", "not_met", "chose_epoch", "never_early"]
    threshold: float = Field(gt=0, le=1)
    subjects: int
    disagreements: int
    needed: int
    risk: float
    confidence: float

    @property
    def statement(self) -> str:
        if self.status == "never_early":
            return "The model never exits early, so there is nothing to certify."
        if self.status == "certified":
            return (
                f"Early exit is certified at the threshold {self.threshold:.4g}: with {self.confidence:.0%} "
                f"confidence, it changes the answer for at most {self.risk:.0%} of subjects like the "
                f"{self.subjects} untouched ones that it was tested on ({self.disagreements} differed)."
            )
        cause = {
            "too_few": f"there were too few untouched subjects ({self.subjects}; it takes {self.needed})",
            "not_met": f"it could change the answer for {self.disagreements} of {self.subjects} untouched "
            f"subjects, too many to promise at most {self.risk:.0%}",
            "chose_epoch": "the validation samples chose the epoch, so none were left untouched",
        }[self.status]
        return (
            f"Early exit is not certified: {cause}. "
            "`spikewise evaluate` can certify it on new subjects, and needs no labels."
        )
