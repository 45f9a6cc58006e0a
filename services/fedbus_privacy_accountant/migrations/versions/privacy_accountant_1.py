"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "privacy_accountant_1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "raised_caps",
        sa.Column("member", sa.String(), nullable=False),
        sa.Column("max_epsilon", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("member"),
    )
    op.create_table(
        "spend",
        sa.Column("member", sa.String(), nullable=False),
        sa.Column("job", sa.String(), nullable=False),
        sa.Column("cost", sa.Text(), nullable=False),
        sa.Column("promised", sa.Text(), nullable=False),
        sa.Column("book", sa.String(), nullable=False),
        sa.Column("cohorts", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("member", "job"),
    )
