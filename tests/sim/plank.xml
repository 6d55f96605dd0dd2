<?xml version="1.0"?>
<!-- A 1 kg plank on wheels, in a vacuum. It hovers at half throttle, where each stick gives
     20 rad/s^2. JSBSim takes forces in pounds, moments in foot-pounds, and x toward the tail. -->
<fdm_config name="plank" version="2.0" release="ALPHA">
  <metrics>
    <wingarea unit="M2">0.25</wingarea><wingspan unit="M">1</wingspan><chord unit="M">0.25</chord>
    <location name="AERORP" unit="M"><x>0</x><y>0</y><z>0</z></location>
  </metrics>
  <mass_balance>
    <ixx unit="KG*M2">0.02</ixx><iyy unit="KG*M2">0.03</iyy><izz unit="KG*M2">0.05</izz>
    <emptywt unit="KG">1</emptywt>
    <location name="CG" unit="M"><x>0</x><y>0</y><z>0</z></location>
  </mass_balance>
  <ground_reactions>
    <contact type="BOGEY" name="left">
      <location unit="M"><x>-0.1</x><y>-0.15</y><z>-0.2</z></location>
      <static_friction>0.8</static_friction><dynamic_friction>0.5</dynamic_friction>
      <spring_coeff unit="N/M">500</spring_coeff><damping_coeff unit="N/M/SEC">20</damping_coeff>
    </contact>
    <contact type="BOGEY" name="right">
      <location unit="M"><x>-0.1</x><y>0.15</y><z>-0.2</z></location>
      <static_friction>0.8</static_friction><dynamic_friction>0.5</dynamic_friction>
      <spring_coeff unit="N/M">500</spring_coeff><damping_coeff unit="N/M/SEC">20</damping_coeff>
    </contact>
    <contact type="BOGEY" name="tail">
      <location unit="M"><x>0.5</x><y>0</y><z>-0.1</z></location>
      <static_friction>0.8</static_friction><dynamic_friction>0.5</dynamic_friction>
      <spring_coeff unit="N/M">500</spring_coeff><damping_coeff unit="N/M/SEC">20</damping_coeff>
    </contact>
  </ground_reactions>
  <external_reactions>
    <property>fcs/throttle-cmd-norm</property>
    <force name="motor" frame="BODY">
      <function><product><property>fcs/throttle-cmd-norm</property><value>4.4</value></product></function>
      <location unit="M"><x>0</x><y>0</y><z>0</z></location>
      <direction><x>1</x><y>0</y><z>0</z></direction>
    </force>
  </external_reactions>
  <aerodynamics>
    <axis name="ROLL"><function name="aero/aileron"><product>
      <property>fcs/throttle-cmd-norm</property><property>fcs/aileron-cmd-norm</property><value>0.59</value>
    </product></function></axis>
    <axis name="PITCH"><function name="aero/elevator"><product>
      <property>fcs/throttle-cmd-norm</property><property>fcs/elevator-cmd-norm</property><value>-0.885</value>
    </product></function></axis>
    <axis name="YAW"><function name="aero/rudder"><product>
      <property>fcs/throttle-cmd-norm</property><property>fcs/rudder-cmd-norm</property><value>1.475</value>
    </product></function></axis>
  </aerodynamics>
</fdm_config>
