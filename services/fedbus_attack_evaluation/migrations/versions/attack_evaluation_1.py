"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "attack_evaluation_1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "drills",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "memories",
        sa.Column("job", sa.String(), nullable=False),
        sa.Column("member", sa.String(), nullable=False),
        sa.Column("value", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("job", "member"),
    )
    op.create_table(
        "reputations",
        sa.Column("member", sa.String(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("member"),
    )
    op.create_table(
        "streaks",
        sa.Column("job", sa.String(), nullable=False),
        sa.Column("member", sa.String(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("job", "member"),
    )
