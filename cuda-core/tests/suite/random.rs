//! Random programs on several streams give what running them one step at a time would.

#[test]
fn streams_and_threads_never_change_a_programs_result() {
    crate::programs::run(true, || Ok(())).unwrap();
}
