import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringSerializer;

/** Usage: BROKER TOPIC COMMAND=ARGUMENT... A command that needs a partition takes the first. */
public class KafkaAdmin {
    public static void main(String[] arguments) throws Exception {
        String topic = arguments[1];
        var partition = new TopicPartition(topic, 0);
        Map<String, Object> settings = Map.of("bootstrap.servers", arguments[0], "transactional.id", topic);
        try (var admin = Admin.create(settings)) {
            for (String command : List.of(arguments).subList(2, arguments.length)) {
                String verb = command.split("=")[0], argument = command.split("=")[1];
                switch (verb) {
                    case "commit", "abort" -> transact(settings, topic, argument, verb.equals("commit"));
                    case "delete-before" -> admin.deleteRecords(
                            Map.of(partition, RecordsToDelete.beforeOffset(Long.parseLong(argument)))).all().get();
                    case "partitions" -> admin.createPartitions(
                            Map.of(topic, NewPartitions.increaseTo(Integer.parseInt(argument)))).all().get();
                    case "offset-of" -> System.out.println(admin.listConsumerGroupOffsets(argument)
                            .partitionsToOffsetAndMetadata().get().get(partition).offset());
                    case "make-anew" -> {
                        admin.deleteTopics(List.of(topic)).all().get();
                        admin.createTopics(List.of(new NewTopic(topic, Integer.parseInt(argument), (short) 1)))
                                .all().get();
                    }
                    case "create-on" -> {
                        var replicas = new HashMap<Integer, List<Integer>>();
                        for (String broker : argument.split(",")) {
                            replicas.put(replicas.size(), List.of(Integer.parseInt(broker)));
                        }
                        admin.createTopics(List.of(new NewTopic(topic, replicas))).all().get();
                    }
                    case "max-bytes" -> admin.incrementalAlterConfigs(Map.of(
                            new ConfigResource(ConfigResource.Type.TOPIC, topic),
                            List.of(new AlterConfigOp(
                                    new ConfigEntry("max.message.bytes", argument), AlterConfigOp.OpType.SET))))
                            .all().get();
                    default -> throw new IllegalArgumentException(command);
                }
            }
        }
    }

    static void transact(Map<String, Object> settings, String topic, String value, boolean commit) throws Exception {
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.initTransactions();
            producer.beginTransaction();
            producer.send(new ProducerRecord<>(topic, 0, null, value)).get();
            if (commit) {
                producer.commitTransaction();
            } else {
                producer.abortTransaction();
            }
        }
    }
}
