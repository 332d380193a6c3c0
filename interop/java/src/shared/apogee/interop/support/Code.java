package apogee.interop.support;

/** The protocol's request and response codes that the cases use directly. */
public final class Code {
    public static final int SEND = 10;
    public static final int PULL = 11;
    public static final int QUERY_MESSAGE = 12;
    public static final int QUERY_CONSUMER_OFFSET = 14;
    public static final int UPDATE_CONSUMER_OFFSET = 15;
    public static final int CREATE_TOPIC = 17;
    public static final int MAX_OFFSET = 30;
    public static final int VIEW_MESSAGE = 33;
    public static final int HEARTBEAT = 34;
    public static final int SEND_BACK = 36;
    public static final int END_TRANSACTION = 37;
    public static final int CONSUMER_LIST = 38;
    public static final int LOCK = 41;
    public static final int UNLOCK = 42;
    public static final int ROUTE = 105;
    public static final int CREATE_GROUP = 200;
    public static final int PRODUCER_CONNECTIONS = 204;
    public static final int SYSTEM_TOPICS = 304;
    public static final int BROKER_SYSTEM_TOPICS = 305;
    public static final int TOPICS_OF_GROUP = 343;
    public static final int SEND_SHORT_HEADER = 310;

    public static final int SUCCESS = 0;
    public static final int SYSTEM_ERROR = 1;
    public static final int NOT_SUPPORTED = 3;
    public static final int MESSAGE_ILLEGAL = 13;
    public static final int NO_PERMISSION = 16;
    public static final int TOPIC_NOT_FOUND = 17;
    public static final int PULL_NOT_FOUND = 19;
    public static final int PULL_OFFSET_MOVED = 21;
    public static final int QUERY_NOT_FOUND = 22;
    public static final int BAD_SUBSCRIPTION = 23;
    public static final int GROUP_NOT_FOUND = 26;
    public static final int INVALID_PARAMETER = 29;
    public static final int CONSUMER_NOT_ONLINE = 206;
    public static final int ILLEGAL_OPERATION = 604;

    private Code() {}
}
