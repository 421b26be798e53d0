use super::*;

/// An entry as format 1 wrote it, with one event that has every field set.
const FORMAT_1_ENTRY: &[u8] = b"\x0a\x3f\
    \x0a\x31\x10\x64\x1a\x05ended\x22\x077_[1-4]\x2a\x01n\x32\x03ann\x3a\x04main\
            \x42\x06FAILED\x4a\x03sim\x52\x02c1\
    \x10\x05\x1a\x02ab\x20\x09\x2a\x02\x01\x04";

#[test]
fn reads_what_format_1_wrote() {
    let feed = Feed::decode(FORMAT_1_ENTRY).unwrap();
    let expected = FeedItem {
        event: FeedEvent {
            time: 100,
            kind: "ended".into(),
            job: "7_[1-4]".into(),
            node: "n".into(),
            user: "ann".into(),
            partition: "main".into(),
            state: "FAILED".into(),
            detail: "sim".into(),
            node_list: "c1".into(),
        },
        uid: 5,
        account: "ab".into(),
        job_id: 9,
        task_ranges: vec![1, 4],
        tasks: Vec::new(),
        submit_time: None,
    };
    assert_eq!(feed.items, [expected]);

    let is_of = |id: &str| id.parse::<JobId>().unwrap().matches(&feed.items[0]);
    assert_eq!(["7", "9", "7_4"].map(is_of), [true; 3]);
    assert_eq!(["8", "7_5", "9_1", "7+0"].map(is_of), [false; 4]);
}
