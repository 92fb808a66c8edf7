//! The suite that every source with a log must pass. A source joins with one implementation of [`sources::Logged`] and one
//! `suite!` line below.

pub mod sources;
mod suite;
mod versions;

macro_rules! suite {
    ($name:ident, $source:ty) => {
        mod $name {
            suite!(@tests $source, versions:
                each_transaction_leaves_a_version_however_they_are_batched,
                a_history_misses_no_version_at_a_refresh_or_a_new_column,
                a_history_copied_while_the_source_is_written_has_each_state_once,
                appended_changes_are_named_and_ordered_across_runs,
            );
            suite!(@tests $source, suite:
                changes_to_one_key_apply_in_the_order_of_the_log,
                a_stop_between_commits_loses_and_repeats_nothing,
                a_position_is_not_used_on_another_server,
                emptying_a_table_applies_in_order,
                a_transaction_larger_than_the_buffers_arrives_whole,
                copy_and_log_give_equal_values_in_any_time_zone,
                rows_around_a_change_of_columns_are_right,
                the_copy_meets_the_log_while_the_source_is_written,
                a_followed_log_arrives_and_ends_cleanly,
                a_dry_run_moves_nothing_and_verify_finds_what_is_not_synced,
                a_cursor_reads_each_change_once_and_reconciles,
            );
        }
    };
    (@tests $source:ty, $module:ident: $($test:ident,)+) => {$(
        #[test]
        fn $test() {
            super::$module::$test::<$source>();
        }
    )+};
}

suite!(postgres, super::sources::Postgres);
suite!(mysql, super::sources::MySql<false>);
suite!(mariadb, super::sources::MySql<true>);
suite!(mongodb, super::sources::Mongo);
