import java.util.Set;
import org.apache.activemq.artemis.api.core.QueueConfiguration;
import org.apache.activemq.artemis.api.core.RoutingType;
import org.apache.activemq.artemis.core.config.CoreAddressConfiguration;
import org.apache.activemq.artemis.core.config.impl.ConfigurationImpl;
import org.apache.activemq.artemis.core.security.CheckType;
import org.apache.activemq.artemis.core.security.Role;
import org.apache.activemq.artemis.core.server.embedded.EmbeddedActiveMQ;
import org.apache.activemq.artemis.spi.core.security.ActiveMQSecurityManager;

/** Usage: HOST:PORT. Artemis with its default address settings, which create whatever a client names. */
public class Artemis {
    public static void main(String[] arguments) throws Exception {
        var configuration = new ConfigurationImpl()
                .setPersistenceEnabled(false)
                .setJMXManagementEnabled(false)
                .setMaxDiskUsage(-1)
                .addAcceptorConfiguration("amqp", "tcp://" + arguments[0] + "?protocols=AMQP");
        for (int number = 0; number < 4; number++) {
            configuration.addAddressConfiguration(address("queue" + number, RoutingType.ANYCAST, "queue" + number));
            configuration.addAddressConfiguration(address("topic" + number, RoutingType.MULTICAST, "reader" + number));
            configuration.addAddressConfiguration(address("bare-topic" + number, RoutingType.MULTICAST));
        }
        new EmbeddedActiveMQ().setConfiguration(configuration).setSecurityManager(new Rights()).start();
        System.out.println("Artemis has started");
        Thread.currentThread().join();
    }

    static CoreAddressConfiguration address(String name, RoutingType type, String... queues) {
        var address = new CoreAddressConfiguration().setName(name).addRoutingType(type);
        for (String queue : queues) {
            address.addQueueConfiguration(QueueConfiguration.of(queue).setAddress(name).setRoutingType(type));
        }
        return address;
    }

    /** Anyone may do anything, except that the user `writer` may neither manage nor consume. */
    static class Rights implements ActiveMQSecurityManager {
        @Override
        public boolean validateUser(String user, String password) {
            return true;
        }

        @Override
        public boolean validateUserAndRole(String user, String password, Set<Role> roles, CheckType check) {
            return !"writer".equals(user) || (check != CheckType.MANAGE && check != CheckType.CONSUME);
        }
    }
}
