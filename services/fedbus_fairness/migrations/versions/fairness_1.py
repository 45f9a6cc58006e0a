"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "fairness_1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "openings",
        sa.Column("job", sa.String(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("job"),
    )
    op.create_table(
        "totals",
        sa.Column("job", sa.String(), nullable=False),
        sa.Column("member", sa.String(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("job", "member"),
    )
