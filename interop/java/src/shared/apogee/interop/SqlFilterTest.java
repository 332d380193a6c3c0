package apogee.interop;

import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.withProperty;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import apogee.interop.support.Code;
import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Reply;
import apogee.interop.support.Request;
import apogee.interop.support.Subscriber;
import java.util.List;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.exception.MQClientException;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** SQL92 filters on pulls. Clients do not evaluate them, so whatever arrives was chosen by the broker. */
class SqlFilterTest extends InteropCase {
    @BeforeEach
    void sendSamples() throws Exception {
        broker.createTopic(topic, 1);
        broker.append(
                0,
                withProperty(withProperty(message(topic, "red", "small"), "size", 1), "city", "Oslo"),
                withProperty(withProperty(message(topic, "blue", "large"), "size", 10), "city", "O'Hare"),
                withProperty(withProperty(message(topic, "red", "wordy"), "size", "ten"), "urgent", "TRUE"),
                message(topic, "bare"));
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
            size > 5                                | large
            size BETWEEN 1 AND 9                    | small
            size NOT BETWEEN 2 AND 9                | small large
            size >= 1.0 and size < 9.5              | small
            size = 'ten'                            | wordy
            NOT (size > 5)                          | small
            size > 5 OR TAGS = 'red'                | small large
            TAGS = 'red' OR size > 5                | small large wordy
            city IS NULL                            | wordy bare
            city IS NOT NULL AND city <> 'Oslo'     | large
            city = 'O''Hare'                        | large
            city IN ('Oslo', 'Rome')                | small
            city NOT IN ('Oslo', 'Rome')            | large
            city STARTSWITH 'Os'                    | small
            city NOT CONTAINS 'slo'                 | large
            urgent = TRUE                           | wordy
            """)
    void expressionSelects(String expression, String expected) throws Exception {
        Reply reply = broker.call(pull(expression)).expect(Code.SUCCESS);

        assertEquals(List.of(expected.split(" ")), bodies(reply.messages()));
    }

    @Test
    void pushConsumerGetsOnlyMatchesAndPassesTheRest() throws Exception {
        Subscriber subscriber = clients.subscriber(group, topic).selecting(MessageSelector.bySql("size > 5")).start();
        subscriber.awaitExactly(List.of("large"));

        broker.append(0, withProperty(message(topic, "tiny"), "size", 0), withProperty(message(topic, "huge"), "size", 99));

        subscriber.awaitExactly(List.of("large", "huge"));
        broker.awaitOffset(group, topic, 0, 6);
    }

    @Test
    void badExpressionStopsTheConsumerFromStarting() throws Exception {
        Subscriber subscriber = clients.subscriber(group, topic).selecting(MessageSelector.bySql("size > AND 1"));

        assertEquals(Code.BAD_SUBSCRIPTION, assertThrows(MQClientException.class, subscriber::join).getResponseCode());
    }

    @Test
    @DiffersFromApache("Apache answers a pull whose expression does not parse with every message")
    void badExpressionIsRefusedOnAPull() throws Exception {
        for (String expression : List.of("size >", "size != 1", "size > 'text'", "city = NULL", "(size = 1")) {
            assertEquals(Code.BAD_SUBSCRIPTION, broker.call(pull(expression)).code(), expression);
        }
    }

    private Request pull(String expression) {
        return Request.pull(group, topic, 0, 0).with("expressionType", "SQL92").with("subscription", expression);
    }
}
