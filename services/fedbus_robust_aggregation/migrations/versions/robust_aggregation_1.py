"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "robust_aggregation_1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "latest",
        sa.Column("job", sa.String(), nullable=False),
        sa.Column("value", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("job"),
    )
    op.create_table(
        "memories",
        sa.Column("job", sa.String(), nullable=False),
        sa.Column("value", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("job"),
    )
    op.create_table(
        "open_rounds",
        sa.Column("job", sa.String(), nullable=False),
        sa.Column("value", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("job"),
    )
