"""What `teacher` and `soft-labels` share: each member's trees learn from labelled public rows."""

from abc import abstractmethod

import numpy as np

from fedbus.data.rows import Rows
from fedbus.data.tasks import outputs
from fedbus.methods.method import Method
from fedbus.models.ensemble import Ensemble
from fedbus.models.predictor import Files, Predictor
from fedbus.models.shallow import Shallow
from fedbus.models.student import Student
from fedbus.tensors import Array, Tensors


class Distilling(Method):
    """Each class is learned against the rest. Its arrays then have a first axis, by class."""

    @property
    def regression(self) -> bool:
        return self.plan.task == "regression"

    @abstractmethod
    def teacher(self, lesson: Tensors, output: int) -> Shallow | None: ...

    def fit(self, rows: Rows, lesson: Tensors, *, alone: bool = False) -> Predictor:
        students, public = [], Rows(lesson["public"], lesson["soft_labels"].T)
        for output in range(outputs(self.plan)):
            own, taught = rows.output(output), public.output(output)
            students.append(
                Student(Ensemble.fit(own, regression=self.regression), None, 0.0)
                if alone
                else Student.fit(own, taught, self.teacher(lesson, output), self.regression)
            )
        files = {
            f"{self._prefix(output)}{name}": data
            for output, student in enumerate(students)
            for name, data in student.to_files().items()
        }
        return Predictor(students, files)

    def restore(self, files: Files, lesson: Tensors) -> Predictor:
        def student(output: int) -> Student:
            own = {name.removeprefix(self._prefix(output)): data for name, data in files.items()}
            return Student.from_files(own, self.teacher(lesson, output), self.regression)

        return Predictor([*map(student, range(outputs(self.plan)))], files)

    def shaped(self, by_output: Array | list[Array]) -> Array:
        stacked = np.asarray(by_output)
        return stacked if self.plan.task == "multiclass" else stacked[0, ...]

    def get_shape(self, *sizes: int) -> tuple[int, ...]:
        """Of an array that has these sizes for each output."""
        return (outputs(self.plan), *sizes) if self.plan.task == "multiclass" else sizes

    def _prefix(self, output: int) -> str:
        return f"class_{output}_" if self.plan.task == "multiclass" else ""
