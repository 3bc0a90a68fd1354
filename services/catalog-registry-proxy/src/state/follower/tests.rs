use super::*;

#[test]
fn only_a_dead_proxy_is_backed_off() {
    let waits = |hops: &[Hop]| {
        let backoffs = hops.iter().scan(BACKOFF, |backoff, &hop| {
            Some(next_delay(backoff, hop).unwrap_or(RETRY).as_secs())
        });
        backoffs.collect::<Vec<_>>()
    };
    assert_eq!(waits(&[Hop::Target; 100]), [1; 100]);
    assert_eq!(
        waits(&[[Hop::Proxy; 6], [Hop::Target; 6]].concat()),
        [1, 2, 4, 8, 15, 15, 1, 1, 1, 1, 1, 1]
    );
}
