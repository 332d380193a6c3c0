headers! {
    PopRequest<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        /// Negative means every queue.
        queue_id: i32 = "queueId",
        max_count: i32 = "maxMsgNums",
        invisible_millis: i64 = "invisibleTime",
        poll_millis: i64 = "pollTime",
        born_time: i64 = "bornTime",
        /// Where a new group starts: 0 at the oldest message, 1 at the newest.
        initial_mode: i32 = "initMode",
        expression_type: Option<&'a str> = "expType",
        expression: Option<&'a str> = "exp",
        ordered: bool = "order",
        attempt_id: Option<&'a str> = "attemptId",
        /// Apogee's own: what an ordered batch may hold.
        shape: Option<&'a str> = "batchShape",
    }

    PopResponse<'a> {
        pop_time: i64 = "popTime",
        invisible_millis: i64 = "invisibleTime",
        revive_queue_id: i32 = "reviveQid",
        remaining: i64 = "restNum",
        start_offsets: Option<&'a str> = "startOffsetInfo",
        message_offsets: Option<&'a str> = "msgOffsetInfo",
        order_counts: Option<&'a str> = "orderCountInfo",
    }

    /// An acknowledgement, or with `invisible_millis` a change of the invisible time.
    LeaseRequest<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue_id: i32 = "queueId",
        offset: i64 = "offset",
        /// A [`crate::pop::Receipt`].
        receipt: &'a str = "extraInfo",
        invisible_millis: Option<i64> = "invisibleTime",
        /// The delivery is not to count as a failure.
        is_suspended: Option<bool> = "suspend",
        /// Apogee's: whether the consumer is sure not to acknowledge the message that it hides.
        is_given_back: Option<bool> = "givenBack",
    }

    ChangeInvisibleTimeResponse {
        pop_time: i64 = "popTime",
        invisible_millis: i64 = "invisibleTime",
        revive_queue_id: i32 = "reviveQid",
    }

    NotificationRequest<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue_id: i32 = "queueId",
        poll_millis: i64 = "pollTime",
        born_time: i64 = "bornTime",
        expression_type: Option<&'a str> = "expType",
        expression: Option<&'a str> = "exp",
        ordered: bool = "order",
        attempt_id: Option<&'a str> = "attemptId",
    }

    /// A peek, or without `max_count` a question about the pops that wait.
    PeekRequest<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue_id: i32 = "queueId",
        max_count: Option<i32> = "maxMsgNums",
    }

    PollingInfoResponse {
        waiting: u64 = "pollingNum",
    }

    NotificationResponse {
        has_message: bool = "hasMsg",
        polling_full: bool = "pollingFull",
    }
}
